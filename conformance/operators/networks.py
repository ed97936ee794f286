"""The networks of `conformance.networks`, each by the name of its file."""

from conformance.model.layer_spec import LayerSpec

FILES = {
    "StyleTransfer": "style_transfer",
    "Classifier": "classifier",
    "UNet": "unet",
    "Transformer": "transformer",
}

for _name in FILES:
    LayerSpec(path=_name, profile="networks", is_module=False, chapter="network")
