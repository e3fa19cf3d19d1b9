import sys

from longpole.cli import main

sys.exit(main())
