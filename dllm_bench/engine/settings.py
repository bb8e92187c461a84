"""How the engine is to decode, whatever the model and the decoder."""

from pydantic import Field

from dllm_bench.options import Options


class EngineSettings(Options):
    gen_length: int = Field(256, ge=1)
    stop_at_eos: bool = False
    seed: int = Field(0, ge=0)
    batch_size: int = Field(1, ge=1)
