"""How long an engine step takes."""

from typing import Protocol

from sim.fleet.hardware import BYTES_PER_VALUE, Deployment
from sim.schema import Amount, Efficiency


class Timing(Protocol):
    """For a fixed batch, step time must be linear in context: that is what lets a worker leap."""

    context_s: float
    """What each token of context adds to a step."""
    assumption: str

    def step_s(self, tokens: int, sequences: int, context_tokens: int, attention_pairs: int) -> float:
        """`context_tokens` are the sequences' computed tokens after the step; `attention_pairs` count prefill only."""


class Linear:
    def __init__(self, deployment: Deployment, base_s: Amount, token_s: Amount, context_s: Amount) -> None:
        self._base_s, self._token_s, self.context_s = base_s, token_s, context_s
        self.assumption = (
            f"A step takes {base_s:g} s, plus {token_s:g} s a scheduled token and {context_s:g} s a token of context, "
            "whatever the model and GPU."
        )

    def step_s(self, tokens: int, sequences: int, context_tokens: int, attention_pairs: int) -> float:
        return self._base_s + self._token_s * tokens + self.context_s * context_tokens


class Roofline:
    """The slower of reading the weights and multiplying by them, plus attention, all-reduces and fixed costs."""

    assumption = "Step times are a roofline estimate from the GPU's peak rates, not a measurement of your system."

    def __init__(
        self,
        deployment: Deployment,
        compute_efficiency: Efficiency,
        memory_efficiency: Efficiency,
        layer_s: Amount,
        sequence_s: Amount,
        all_reduce_s: Amount,
    ) -> None:
        model, gpu, tp = deployment.model, deployment.gpu, deployment.tp
        flops = gpu.tflops * 1e12 * compute_efficiency * tp
        bytes_per_s = gpu.memory_tb_per_s * 1e12 * memory_efficiency
        all_reduces = 2 * model.layers if tp > 1 else 0
        ring_bytes = model.hidden_size * BYTES_PER_VALUE * 2 * (tp - 1) / tp

        self.context_s = deployment.kv_bytes_per_token / bytes_per_s
        self._weights_s = (model.layer_parameters + model.embedding_parameters) * BYTES_PER_VALUE / tp / bytes_per_s
        self._multiply_s = 2 * model.layer_parameters / flops
        self._pair_s = 4 * model.layers * model.heads * model.head_size / flops
        self._token_s = all_reduces * ring_bytes / (gpu.link_gb_per_s * 1e9)
        self._sequence_s = sequence_s
        self._fixed_s = model.layers * layer_s + all_reduces * all_reduce_s

    def step_s(self, tokens: int, sequences: int, context_tokens: int, attention_pairs: int) -> float:
        multiply_s = self._multiply_s * tokens
        return (
            self._fixed_s
            + (multiply_s if multiply_s > self._weights_s else self._weights_s)
            + self._token_s * tokens
            + self._sequence_s * sequences
            + self.context_s * context_tokens
            + self._pair_s * attention_pairs
        )
