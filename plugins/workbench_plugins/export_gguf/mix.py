"""Chooses each tensor's type, by the rules and fallbacks of llama-quantize."""

from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

from workbench_plugins.export_gguf.settings import Settings
from workbench_plugins.export_gguf.tensor import EMBEDDING, Tensor, head_name

# For rows that do not divide into blocks of 256.
_FALLBACKS = {Type.Q4_K: Type.Q5_0, Type.Q5_K: Type.Q5_1, Type.Q6_K: Type.Q8_0}


def named_type(name: str) -> Type:
    """Returns the base type of a mix, such as Q4_K for `q4_k_m`."""
    return Type[name.removesuffix("_m").upper()]


def choose_types(
    tensors: list[Tensor], settings: Settings, mix: str, embedding_type: str | None
) -> dict[str, Type]:
    """Returns the type for each GGUF tensor name.

    A tensor falls back to a wider type if its rows do not divide into the wanted type's blocks.
    """
    output = head_name(tensors)
    types = {}
    for tensor in tensors:
        wanted = named_type(mix)
        if not tensor.is_matrix:
            wanted = Type.F32
        elif tensor.name == EMBEDDING and embedding_type:
            wanted = named_type(embedding_type)
        elif wanted not in (Type.F16, Type.Q8_0):
            if tensor.name == output:
                wanted = Type.Q6_K
            else:
                wanted = _with_more_bits(tensor, settings, wanted)
        candidates = (wanted, _FALLBACKS.get(wanted, Type.F16), Type.F16)
        types[tensor.name] = next(
            t for t in candidates if tensor.shape[-1] % GGML_QUANT_SIZES[t][0] == 0
        )
    return types


def _with_more_bits(tensor: Tensor, settings: Settings, default: Type) -> Type:
    """Returns a wider type than `default` for the tensors that suffer most from rounding.

    Those are the attention value projection and the MLP down projection, in some layers.
    """
    if tensor.part not in ("attn_v", "attn_qkv", "ffn_down"):
        return default
    layer = int(tensor.name.split(".")[1])
    layers = settings.layers
    is_attention = tensor.part != "ffn_down"
    if default == Type.Q4_K:
        eighth = layers // 8
        if layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2:
            return Type.Q6_K
        is_70b = layers == 80 and settings.heads != settings.kv_heads
        return Type.Q5_K if is_attention and is_70b else default
    if default == Type.IQ4_NL:
        sensitive = settings.heads >= 4 * settings.kv_heads if is_attention else layer < layers // 8
        return Type.Q5_K if sensitive else default
    return default
