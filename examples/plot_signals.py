"""
Signals with few labels
=======================

An actor either draws a gun or points a finger, and a camera tracks the hand. The
gesture is the same whether it comes a little sooner, more slowly or a little larger.
Telling the classifier so is worth many labels. The signals are the UCR archive's
GunPoint, as the ``sktime`` package ships them.
"""

from importlib.metadata import distribution

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from sktangent import SignalInvariance, TangentMLPClassifier

N_LABELS = [10, 20, 40]
N_DRAWS = 3

folder = distribution("sktime").locate_file("sktime/datasets/data/GunPoint")
texts = [(folder / f"GunPoint_{part}.ts").read_text() for part in ("TRAIN", "TEST")]
lines = [line for text in texts for line in text.split("@data")[1].split()]
rows = np.loadtxt([line.replace(":", ",") for line in lines], "f4", delimiter=",")
X, y = rows[:, :-1], rows[:, -1].astype(int)


def error(model, n_labels, seed):
    X_known, X_test, y_known, y_test = train_test_split(
        X, y, train_size=n_labels, stratify=y, random_state=seed
    )
    return 100 * (1 - model.fit(X_known, y_known).score(X_test, y_test))


field = SignalInvariance(X.shape[1])
models = {
    "SVC": SVC(C=10),
    "No invariance": TangentMLPClassifier(random_state=0),
    "SignalInvariance": TangentMLPClassifier(invariance=field, random_state=0),
}
errors = {}
for name, model in models.items():
    errors[name] = [
        np.mean([error(model, n, seed) for seed in range(N_DRAWS)]) for n in N_LABELS
    ]
    print(f"{name}: {errors[name][-1]:.1f}% wrong with {N_LABELS[-1]} labels")

# %%
# Within a class, the timing varies more than the classes differ. The classifier learns
# from signals that are deformed like this anew at each visit.

_, (signals, moves, curves) = plt.subplots(
    1, 3, figsize=(12, 3.6), layout="constrained"
)
for label, name in [(1, "Gun"), (2, "Finger")]:
    drawn = signals.plot(X[y == label][:8].T, color=f"C{label + 3}", alpha=0.6)
    drawn[0].set_label(name)
signals.set(title="Two gestures", xlabel="Frame", ylabel="Position of the hand")

moves.plot(X[0], "k", label="One signal")
time = np.linspace(0, 1, X.shape[1])
for name, times, gain in [
    ("Shift", time - 0.05, 1),
    ("Warp", time - 0.05 * np.sin(2 * np.pi * time), 1),
    ("Gain", time, 1.1),
]:
    moves.plot(gain * np.interp(times, time, X[0]), "--", label=name)
moves.set(title="Changes that keep the class", xlabel="Frame")

for name, found in errors.items():
    curves.plot(N_LABELS, found, "o-", label=name)
curves.set(title="The gain", xlabel="Labels", ylabel="Test error (%)", ylim=0)
for ax in (signals, moves, curves):
    ax.legend()
plt.show()
