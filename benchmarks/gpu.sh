#!/usr/bin/env bash
# On a machine with a CUDA GPU: checks CUDA against the CPU and the captured step against the eager one, then times both.
# Arguments go to speed.py.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "PyTorch finds no CUDA device.")'
python -m pytest -q tests/training/test_cuda.py
python benchmarks/speed.py --device cuda --cuda-graphs --output results/speed/gpu.json "$@"
python benchmarks/large_images.py speed --device cuda
