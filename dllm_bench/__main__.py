import sys

from dllm_bench.cli import main

sys.exit(main())
