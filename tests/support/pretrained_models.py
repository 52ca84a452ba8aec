"""Real models from Hugging Face, for PaddleNLP. The README's test command uses none of them."""

import shutil
from pathlib import Path

MINILM, NER = "sentence-transformers/all-MiniLM-L6-v2", "dslim/bert-base-NER"


def downloaded(name, *patterns):
    """A copy in the working folder, since the suites write into the folder that they load from."""
    from huggingface_hub import snapshot_download

    folder = Path(name.rpartition("/")[2]).absolute()
    if not folder.exists():
        wanted = ["*.json", "*.txt", *patterns]
        cached = snapshot_download(name, allow_patterns=wanted, ignore_patterns=["onnx/*"])
        shutil.copytree(cached, folder)
    return str(folder)


def bert(name, class_name, **options):
    """The network in evaluation mode, and its tokenizer."""
    from paddlenlp import transformers

    folder = downloaded(name, "model.safetensors")
    kind = getattr(transformers, class_name)
    network = kind.from_pretrained(folder, convert_from_torch=True, use_cache=False, **options)
    network.eval()
    return network, transformers.BertTokenizer.from_pretrained(folder)
