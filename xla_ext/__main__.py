import sys

from xla_ext._cli import main

sys.exit(main())
