"""Which type each tensor gets. This is llama-quantize's mix, with its fallbacks."""

from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

from workbench_plugins.export_gguf.settings import Settings
from workbench_plugins.export_gguf.tensor import EMBEDDING, Tensor, head_name

# For rows that do not divide into blocks of 256.
_FALLBACKS = {Type.Q4_K: Type.Q5_0, Type.Q5_K: Type.Q5_1, Type.Q6_K: Type.Q8_0}


def named_type(name: str) -> Type:
    return Type[name.removesuffix("_m").upper()]


def choose_types(
    tensors: list[Tensor], settings: Settings, mix: str, embedding_type: str | None
) -> dict[str, Type]:
    output = head_name(tensors)
    types = {}
    for tensor in tensors:
        wanted = named_type(mix)
        if not tensor.is_matrix:
            wanted = Type.F32
        elif tensor.name == EMBEDDING and embedding_type:
            wanted = named_type(embedding_type)
        elif wanted not in (Type.F16, Type.Q8_0):
            wanted = (
                Type.Q6_K if tensor.name == output else _with_more_bits(tensor, settings, wanted)
            )
        fitting = (wanted, _FALLBACKS.get(wanted, Type.F16), Type.F16)
        types[tensor.name] = next(
            t for t in fitting if tensor.shape[-1] % GGML_QUANT_SIZES[t][0] == 0
        )
    return types


def _with_more_bits(tensor: Tensor, settings: Settings, usual: Type) -> Type:
    """The values of attention and the way out of the MLP suffer most from rounding."""
    if tensor.part not in ("attn_v", "attn_qkv", "ffn_down"):
        return usual
    layer = int(tensor.name.split(".")[1])
    layers = settings.layers
    values = tensor.part != "ffn_down"
    if usual == Type.Q4_K:
        eighth = layers // 8
        if layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2:
            return Type.Q6_K
        seventy_billion = layers == 80 and settings.heads != settings.kv_heads
        return Type.Q5_K if values and seventy_billion else usual
    if usual == Type.IQ4_NL:
        tender = settings.heads >= 4 * settings.kv_heads if values else layer < layers // 8
        return Type.Q5_K if tender else usual
    return usual
