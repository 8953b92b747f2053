"""The entry point of a Hugging Face Space. It takes the options of `fairlens serve`."""

import sys

from fairlens.__main__ import main

if __name__ == "__main__":
    sys.argv[1:1] = ["serve"]
    main()
