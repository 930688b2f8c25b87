from itertools import chain

from georeformer_core.training.dataloader import DistributedBatchSampler


def test_sampler_yields_each_frame_once_per_epoch_in_a_new_order():
    keys = list(chain.from_iterable(DistributedBatchSampler(11, batch_size=4, steps=range(6))))
    assert sorted(keys) == [(epoch, index) for epoch in (0, 1) for index in range(11)]
    assert [key.sample_index for key in keys[:11]] != [key.sample_index for key in keys[11:]]


def test_sampler_resumes_in_the_middle_of_an_epoch():
    batches = list(DistributedBatchSampler(11, batch_size=4, steps=range(6)))
    assert list(DistributedBatchSampler(11, batch_size=4, steps=range(4, 6))) == batches[4:]


def test_sampler_pads_a_rank_that_has_no_frame_in_the_last_batch():
    sampler = DistributedBatchSampler(6, 5, range(2), micro_batch_size=1, rank=1, world_size=2)
    assert [len(sampler.get_micro_batches(step)) for step in sampler.steps] == [2, 1]
    assert [sampler.is_padding(step) for step in sampler.steps] == [False, True]
