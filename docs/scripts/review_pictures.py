"""Make the pictures of docs/clinicians.md by following it on the synthetic brain scans. The report's needs chromium."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from stage import IMAGES, settle, shoot, stage

from levelcrf.gui.launch import PLUGIN
from levelcrf.review.report import write_report


def main(scratch: Path) -> None:
    os.environ["LEVELCRF_REVIEWS"] = str(scratch / "reviews")
    viewer, panel = stage("Review")
    training = viewer.window.dock_widgets[f"Train ({PLUGIN})"]
    training.cases.add_button.open_sample("brain-tumour")
    settle(training)
    training.choices.structures.setText("tumour=1,2,4")
    training.train_button.click()
    settle(training)
    panel.workspace.model.save(scratch / "tumour.levelcrf")
    panel.models.open(scratch / "tumour.levelcrf")
    panel.scans.open_sample("brain-tumour")
    settle(panel)
    for button in (panel.start_button, panel.cases.accept, panel.cases.next):
        button.click()
        settle(panel)
    shoot(viewer, "review")

    panel.view.planes["Sagittal"].click()
    panel.edit_fold.expand()
    panel.editor.brushes["paint"].click()
    shoot(viewer, "review-edit")

    panel.cases.accept.click()
    write_report(page := scratch / "report.html", panel.controller.settled(), panel.controller.model_name)
    viewer.close()
    options = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=780,880", f"--user-data-dir={scratch}"]
    subprocess.run(["chromium", *options, f"--screenshot={scratch}/report.png", page.as_uri()], check=True)
    picture = Image.open(scratch / "report.png").convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE).save(
        IMAGES / "review-report.png", optimize=True
    )


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
