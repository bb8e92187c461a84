"""Records the package's files as the shipped code, which keeps the identities of stored runs.

If a change can alter an answer or a verdict, raise the `version` of the class first.
"""

from dllm_bench.shipped_code import HASHES, record_hashes

if __name__ == "__main__":
    record_hashes()
    print(f"Wrote {HASHES}")
