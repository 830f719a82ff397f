import sys

from streamsig.cli import main

sys.exit(main())
