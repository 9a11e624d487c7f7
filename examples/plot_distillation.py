"""
A small model from a large one
==============================

A teacher has learned the digits from a thousand images. A student of a quarter its size
gets only a hundred, but with the teacher's logits and their Jacobians. Each Jacobian
shows how the teacher would answer all around that image.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sktangent import TangentMLPClassifier, Tangents

N_ROWS = 100
SETTINGS = {}

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, test_size=0.4, random_state=0)
teacher = TangentMLPClassifier((128,), alpha=1e-3, solver="adam", random_state=0)
teacher.fit(X, y)

X, _, y, _ = train_test_split(X, y, train_size=N_ROWS, stratify=y, random_state=0)
# Log probabilities are logits, and their Jacobian is that of p over p.
logits = teacher.predict_log_proba(X)
jacobian = teacher.predict_jacobian(X) / np.exp(logits)[:, :, None]
lessons = {
    "Labels": {},
    "And logits": {"logits": logits},
    "And their Jacobians": {
        "logits": logits,
        "tangents": Tangents.from_jacobian(X, y, jacobian),
    },
}
errors = {}
for name, given in lessons.items():
    student = TangentMLPClassifier((32,), random_state=0, **SETTINGS).fit(X, y, **given)
    errors[name] = 100 * (1 - student.score(X_test, y_test))

# %%

_, ax = plt.subplots(figsize=(6, 2.8), layout="constrained")
ax.bar_label(ax.barh(list(errors)[::-1], list(errors.values())[::-1]), fmt="%.1f")
ax.axvline(100 * (1 - teacher.score(X_test, y_test)), color="black", label="Teacher")
ax.set_xlabel("The student's test error, %")
ax.legend()
plt.show()
