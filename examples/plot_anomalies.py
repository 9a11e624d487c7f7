"""
Unusual rows and missing cells
==============================

A detector learns handwritten digits, none of which is a four, and then flags fours as
unusual. An autoencoder fills in pixels that were lost.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.impute import KNNImputer
from sklearn.metrics import roc_auc_score

from sktangent import AutoencoderDetector, ReconstructionDisplay, TiedAutoencoder

N_ROWS = 1000

rng = np.random.default_rng(0)
X, y = load_digits(return_X_y=True)
ordinary, fours = rng.permutation(X[y != 4]), X[y == 4]
train, new = ordinary[:N_ROWS], ordinary[-300:]
detector = AutoencoderDetector(false_alarm_rate=0.05, random_state=0).fit(train)

rows = np.vstack([new, fours])
scores, is_four = detector.decision_function(rows), np.arange(len(rows)) >= len(new)
auc, flagged = roc_auc_score(is_four, -scores), scores < 0
print(f"Flagged {flagged[is_four].mean():.0%} of the fours")
print(f"and {flagged[~is_four].mean():.0%} of the others; ROC AUC {auc:.2f}")
pixels = [f"pixel {i}, {j}" for i, j in np.ndindex(8, 8)]
ReconstructionDisplay.from_estimator(detector, rows, feature_names=pixels)

# %%
# A fifth of the pixels are lost.

lost = rng.random(new.shape) < 0.2
holed = np.where(lost, np.nan, new)
model = TiedAutoencoder(missing="mask", random_state=0).fit(train)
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
