"""How faithful `eval` and the `tiled` encoding are: python benchmarks/pixels.py IMAGES. It needs timm."""

import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from goals import MISSED, report, run_workflow
from PIL import Image
from torchvision import transforms

from feedbench.loading.engines.rendering import Renderer
from feedbench.loading.recipes.views import View
from feedbench.loading.samples.export import ExportSamples
from feedbench.preparing.encoding.codec import psnr


def predictions(model: torch.nn.Module, pictures: np.ndarray) -> torch.Tensor:
    normalise = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    with torch.inference_mode():
        batches = torch.from_numpy(pictures).permute(0, 3, 1, 2).split(25)
        return torch.cat([model(normalise(batch / 255)).argmax(dim=1) for batch in batches])


def stored(packs: Path, encoding: str) -> tuple[list[bytes], np.ndarray]:
    """The files, and what `eval` makes of them."""
    split = ExportSamples(next(packs.glob(f"hdf5_packed-{encoding}-*/out/store")))
    renderer = Renderer(split, [View(pipeline="eval").recipe()], 0)
    plan = renderer.plan(np.arange(len(split)), 0)
    pictures = renderer.batch(plan)[0].permute(0, 2, 3, 1).numpy()
    return [content.tobytes() for content in renderer.read(plan)], pictures


def main() -> int:
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder, loaders = Path(name).absolute(), {"stores": ["hdf5_packed"], "encodings": ["original", "tiled"]}
        run_workflow(folder, "convert", images=str(Path(sys.argv[1]).absolute()), loaders=loaders)
        found = {encoding: stored(folder / "results/cache/pack_store", encoding) for encoding in loaders["encodings"]}
    sources, tiled = ([Image.open(io.BytesIO(each)).convert("RGB") for each in files] for files, _ in found.values())
    changed = sum(one.tobytes() != other.tobytes() for one, other in zip(sources, tiled, strict=True))
    report(f"Of {len(sources)} pictures, those that tiled changes", changed, high=0)
    sizes = [sum(map(len, files)) for files, _ in found.values()]
    report("The bytes of tiled over the source's", sizes[1] / sizes[0], high=1.1)

    pipeline = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    theirs, model = np.stack([pipeline(each) for each in sources]), timm.create_model("resnet18.a1_in1k", True).eval()
    expected = predictions(model, theirs)
    for encoding, (_, ours) in found.items():
        scores = list(map(psnr, ours, theirs))
        report(f"Median dB against torchvision in {encoding} (least: {min(scores):.0f})", np.median(scores), low=40)
        agreed = (predictions(model, ours) == expected).float().mean().item()
        report(f"Per cent of ResNet-18's predictions that agree in {encoding}", 100 * agreed, low=97)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
