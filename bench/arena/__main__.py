import sys

from .standings import main

sys.exit(main())
