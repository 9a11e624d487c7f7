"""
Unusual rows and missing cells
==============================

An autoencoder learns handwritten digits, none of which is a four. It then flags fours
as unusual, and fills in pixels that were lost.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.impute import KNNImputer
from sklearn.metrics import roc_auc_score

from sktangent import ReconstructionDisplay, TiedAutoencoder

N_ROWS = 1000

rng = np.random.default_rng(0)
X, y = load_digits(return_X_y=True)
ordinary, fours = rng.permutation(X[y != 4]), X[y == 4]
train, unseen, new = ordinary[:N_ROWS], ordinary[-600:-300], ordinary[-300:]
model = TiedAutoencoder(missing="mask", random_state=0).fit(train)

# %%
# The threshold comes from ordinary rows that the fit has not seen.

threshold = np.quantile(model.score_samples(unseen), 0.05)
rows = np.vstack([new, fours])
scores, is_four = model.score_samples(rows), np.arange(len(rows)) >= len(new)
auc, flagged = roc_auc_score(is_four, -scores), scores < threshold
print(f"Flagged {flagged[is_four].mean():.0%} of the fours")
print(f"and {flagged[~is_four].mean():.0%} of the others; ROC AUC {auc:.2f}")
pixels = [f"pixel {i}, {j}" for i, j in np.ndindex(8, 8)]
ReconstructionDisplay.from_estimator(model, rows, feature_names=pixels)

# %%
# A fifth of the pixels are lost.

lost = rng.random(new.shape) < 0.2
holed = np.where(lost, np.nan, new)
fills = {
    "KNNImputer": KNNImputer().fit(train).transform(holed),
    "TiedAutoencoder": model.impute(holed),
}
errors = {name: np.sqrt(np.mean((a - new)[lost] ** 2)) for name, a in fills.items()}
for name, error in errors.items():
    print(f"{name}: RMSE {error:.2f}")

images = {"Digits": new, "With gaps": holed} | fills
colours = plt.get_cmap("gray_r").with_extremes(bad="tab:orange")
_, axes = plt.subplots(4, figsize=(9, 4.5), layout="constrained")
for ax, (name, some) in zip(axes, images.items(), strict=True):
    ax.imshow(np.hstack(some[:14].reshape(-1, 8, 8)), cmap=colours, vmin=0, vmax=16)
    ax.set_title(name)
    ax.set_axis_off()
plt.show()
