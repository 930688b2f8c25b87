"""`python -m georeformer_core`, which is equivalent to the `georeformer` command."""

from georeformer_core.cli.main import main

if __name__ == "__main__":
    main()
