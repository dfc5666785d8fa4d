"""Maps a model to GGUF metadata and a list of GGUF tensors, without reading any weights."""

from dataclasses import dataclass

from gguf import MODEL_ARCH_NAMES, Keys, TensorNameMap

from workbench import Subject, WorkbenchError, short_name
from workbench_plugins.export_gguf.architectures import ARCHITECTURES, Architecture
from workbench_plugins.export_gguf.rope import Rope, read_rope
from workbench_plugins.export_gguf.settings import Metadata, Settings
from workbench_plugins.export_gguf.tensor import EMBEDDING, Tensor

_BUFFERS = (".inv_freq", ".attn.bias", ".attn.masked_bias")


@dataclass(frozen=True)
class Layout:
    """What the file says about the model, apart from the tokenizer and the weights' values."""

    arch: str
    settings: Settings
    metadata: Metadata
    tensors: list[Tensor]
    caveats: list[str]


def build_layout(subject: Subject) -> Layout:
    """Returns the model's GGUF layout.

    Raises if llama.cpp would compute anything other than what transformers does.
    """
    settings = Settings(subject.text_config)
    architecture = ARCHITECTURES.get(settings["model_type"])
    if architecture is None:
        raise WorkbenchError(
            f"The architecture {settings['model_type']} cannot be exported to GGUF. "
            f"These can: {', '.join(ARCHITECTURES)}."
        )
    if architecture.always_tied and not subject.tied:
        raise WorkbenchError(f"GGUF cannot express an untied head for {settings['model_type']}.")
    rope = Rope()
    if settings["rope_parameters"]:
        rope = read_rope(settings, architecture.ropes, partial=architecture.partial_rope)
    metadata = _common_keys(settings) | architecture.keys(settings) | rope.metadata
    tensors = [Tensor(name, values.shape, values) for name, values in rope.tensors.items()]
    tensors += _tensors(subject, architecture, settings)
    omitted = {
        short_name(name).split(".")[0] for name in subject.spare_tensors & subject.shapes.keys()
    }
    caveats = list(rope.caveats)
    if omitted:
        parts = ", ".join(sorted(omitted))
        caveats.append(f"The file holds the text model alone, without {parts}.")
    arch = MODEL_ARCH_NAMES[architecture.arch]
    return Layout(arch, settings, metadata, tensors, caveats)


def _common_keys(settings: Settings) -> Metadata:
    """Returns the dimensions that every architecture has."""
    keys = {
        Keys.LLM.BLOCK_COUNT: settings.layers,
        Keys.LLM.CONTEXT_LENGTH: settings["max_position_embeddings"],
        Keys.LLM.EMBEDDING_LENGTH: settings["hidden_size"],
        Keys.LLM.FEED_FORWARD_LENGTH: settings["intermediate_size"] or 4 * settings["hidden_size"],
        Keys.Attention.HEAD_COUNT: settings.heads,
        Keys.Attention.HEAD_COUNT_KV: settings.kv_heads,
        Keys.Attention.KEY_LENGTH: settings.head_size,
        Keys.Attention.VALUE_LENGTH: settings.head_size,
    }
    if settings["rms_norm_eps"] is not None:
        keys[Keys.Attention.LAYERNORM_RMS_EPS] = float(settings["rms_norm_eps"])
    return keys


def _tensors(subject: Subject, architecture: Architecture, settings: Settings) -> list[Tensor]:
    """Maps each of the text model's tensors to its GGUF name and layout, in file order."""
    names = TensorNameMap(architecture.arch, settings.layers)
    tensors = []
    spare = subject.spare_tensors
    for source, shape in subject.shapes.items():
        short = short_name(source).replace(".dt_bias", ".dt_proj.bias")
        if source in spare or short.endswith(_BUFFERS):
            continue
        candidates = (f"model.{short}", f"transformer.{short}", short)
        found = (names.get_name(candidate, (".weight", ".bias")) for candidate in candidates)
        name = EMBEDDING if source == subject.embedding_name else next(filter(None, found), "")
        tensor = Tensor(name, shape, source)
        if not name or (name.endswith(".bias") and tensor.part not in architecture.biases):
            raise WorkbenchError(
                f"GGUF has no tensor that matches {source} in {settings['model_type']}."
            )
        tensors.append(architecture.tensor(tensor, settings))
    return sorted(tensors, key=_file_order)


def _file_order(tensor: Tensor) -> tuple[int, str]:
    """Sorts the tensors outside the layers first, and the rest by layer."""
    layer = int(tensor.name.split(".")[1]) if tensor.name.startswith("blk.") else -1
    return layer, tensor.name
