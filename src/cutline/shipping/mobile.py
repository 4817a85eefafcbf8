"""What ONNX Runtime's mobile usability checker says of each graph."""

import io
import logging
from pathlib import Path

from cutline.errors import cause_of
from cutline.runtime.folder import GRAPHS

MOBILE_FILE = "mobile.txt"


def mobile_report(folder: Path) -> str:
    report, logger = io.StringIO(), logging.Logger("mobile", logging.INFO)
    logger.addHandler(logging.StreamHandler(report))
    for name in GRAPHS:
        try:
            from onnxruntime.tools.mobile_helpers.usability_checker import analyze_model

            is_worth_trying = analyze_model(folder / name, logger=logger)
            verdict = "try NNAPI or CoreML too" if is_worth_trying else "use the CPU provider"
        except Exception as error:  # It is advice, and no export should fail for want of it.
            verdict = f"couldn't be checked: {cause_of(error)}"
        report.write(f"== {name}: {verdict}\n\n")
    return report.getvalue().replace(str(folder / "_")[:-1], "")
