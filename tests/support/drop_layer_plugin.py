import re

from pydantic import Field

from workbench import Step, WorkbenchError, hookimpl, short_name


class DropLayer(Step):
    """Remove one transformer layer, and renumber the later ones."""

    name = "drop-layer"

    layer: int = Field(default=0, ge=0, description="The layer to remove, counted from 0.")

    def run(self, subject, context):
        config, gone = subject.text_config, self.layer
        count = "n_layer" if "n_layer" in config else "num_hidden_layers"
        depth = config[count]
        if depth < 2 or gone >= depth:
            raise WorkbenchError(f"Cannot drop layer {gone} of a model with {depth} layer(s).")
        dropped, moved = {}, {}
        for name, tensor in subject.tensors.items():
            match = re.fullmatch(r"((?:layers|h)\.)(\d+)(\..+)", short_name(name))
            if match and (index := int(match[2])) >= gone:
                dropped[name] = None
                if index > gone:
                    moved[name.replace(match[0], f"{match[1]}{index - 1}{match[3]}")] = tensor
        lists = {
            key: value[:gone] + value[gone + 1 :]
            for key, value in config.items()
            if "layer" in key and isinstance(value, list) and len(value) == depth
        }
        result = subject.with_weights(dropped | moved)
        return result.with_config(**{count: depth - 1}, **lists)


@hookimpl
def workbench_steps():
    return [DropLayer]
