"""Reads rosbag2 bags (MCAP or SQLite) with the `rosbags` library, without a ROS installation."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from rosbags.interfaces import Connection
from rosbags.rosbag2 import Reader
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from georeformer_core.ros_io.messages import Message
from georeformer_core.utils.errors import InputError

BagMessage = tuple[str, int, Message]  # topic, receive time in nanoseconds, deserialized message

_ZSTD_MAGIC_NUMBER = b"\x28\xb5\x2f\xfd"
_OPEN_ERROR_HINT = (
    "Give a rosbag2 directory, or its .mcap or .db3 file. Repair an interrupted recording with "
    "`ros2 bag reindex` or `mcap recover`, and convert a ROS 1 bag with `rosbags-convert`."
)
_READ_ERROR_HINT = "Recover the readable messages with `mcap recover` or `sqlite3`."


class Bag:
    """An open bag. Create it with `open_bag`.

    Attributes:
        path: The bag's directory or storage file.
        connections: The connections of all storage files. A topic can have several.
        topic_types: The message type of each topic that has at least one message.
        corrupt_messages: The (topic, receive time in nanoseconds) of each message that
            `read_messages` has skipped.
    """

    def __init__(self, path: Path, reader: Reader) -> None:
        self.path = path
        self._reader = reader
        # Use the connections of the storage files. With those of metadata.yaml, rosbags silently
        # omits a topic whose QoS profile differs between the two.
        storages = getattr(reader.storage, "storages", [reader.storage])
        self.connections: list[Connection] = [
            connection for storage in storages for connection in storage.connections
        ]
        self.topic_types = {
            connection.topic: connection.msgtype
            for connection in self.connections
            if connection.msgcount
        }
        self.corrupt_messages: set[tuple[str, int]] = set()

    def count_messages(self, topic: str) -> int:
        """Return the number of messages on `topic`."""
        return sum(connection.msgcount for connection in self._select_connections([topic]))

    def read_serialized(
        self, topics: Collection[str] | None = None
    ) -> Iterator[tuple[Connection, int, bytes]]:
        """Yield the connection, receive time in nanoseconds and serialized data of each message.

        Args:
            topics: The topics to read, or None for all.

        Raises:
            InputError: A storage file is corrupt.
        """
        connections = self._select_connections(topics)
        if connections:  # rosbags treats an empty list as all connections
            with _translate_read_errors(self.path, _READ_ERROR_HINT):
                yield from self._reader.messages(connections)

    def read_messages(self, topics: Collection[str]) -> Iterator[BagMessage]:
        """Yield the deserialized messages of `topics`, which must have standard ROS types.

        A message that fails to deserialize is skipped and added to `corrupt_messages`.

        Raises:
            InputError: A storage file is corrupt, or has compressed messages and was opened
                without its metadata.yaml.
        """
        for connection, received_ns, data in self.read_serialized(topics):
            if data[:4] == _ZSTD_MAGIC_NUMBER:
                raise InputError(
                    f"{self.path}: its messages are compressed with zstd. Give the bag's "
                    "directory, whose metadata.yaml declares the compression."
                )
            try:
                message = _get_standard_typestore().deserialize_cdr(data, connection.msgtype)
            except Exception:  # corrupt data can raise almost any exception type
                self.corrupt_messages.add((connection.topic, received_ns))
            else:
                yield connection.topic, received_ns, message

    def _select_connections(self, topics: Collection[str] | None) -> list[Connection]:
        return [
            connection
            for connection in self.connections
            if topics is None or connection.topic in topics
        ]


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Open a rosbag2 directory, or a single `.mcap` or `.db3` file, for the duration of the block.

    Raises:
        InputError: The bag is missing, truncated or in another format.
    """
    with _translate_read_errors(path, _OPEN_ERROR_HINT):
        reader = Reader(path)
        reader.open()
    try:
        yield Bag(path, reader)
    finally:
        reader.close()


@contextmanager
def _translate_read_errors(path: Path, hint: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a corrupt file can raise almost any exception type
        raise InputError(f"{path}: cannot be read ({error}). {hint}") from error


@cache
def _get_standard_typestore() -> Typestore:
    return get_typestore(Stores.ROS2_JAZZY)
