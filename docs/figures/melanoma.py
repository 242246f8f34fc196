"""Draw the README's figure: python docs/figures/melanoma.py"""

from pathlib import Path

import matplotlib.pyplot as plt

import scdemd

adata = scdemd.datasets.melanoma()
response = {"R": "responder", "NR": "non-responder"}
adata.obs["response"] = adata.obs["condition"].cat.rename_categories(response)
scdemd.tl.diffusion_emd(adata, "sample")
scdemd.tl.driver_cells(adata, "response")

figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
scdemd.pl.samples(adata, "response", ax=axes[0])
axes[0].set_title("48 biopsies")
scdemd.pl.drivers(adata, ax=axes[1])
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)
