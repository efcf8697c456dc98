"""Draw a smooth surface of expected threat. Usage: soccer_surface.py ACTIONS.csv PICTURE.png

The table needs the columns x, y, next_x, next_y (metres on a 105 × 68 pitch), reward and terminated.
"""

import sys

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

import statevalue

tiles = statevalue.TileCoding(low=[0, 0], high=[105, 68], tiles=[6, 4], tilings=8)
learner = statevalue.LSTD(discount=1, features=tiles)
learner.fit(sys.argv[1], state=["x", "y"], next_state=["next_x", "next_y"])

x, y = np.meshgrid(np.linspace(0, 105, 211), np.linspace(0, 68, 137))
threat = learner.predict(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)

figure = Figure((7, 4), layout="constrained")
ax = figure.subplots()
surface = ax.imshow(
    threat, extent=(0, 105, 0, 68), origin="lower", cmap="magma", norm=PowerNorm(0.5, 0, 0.5, clip=True)
)
ax.plot(
    [52.5, 52.5, np.nan, 105, 88.5, 88.5, 105], [0, 68, np.nan, 13.85, 13.85, 54.15, 54.15], color="white", alpha=0.6
)
ax.set(xlabel="metres toward the goal", title="Chance that a possession ends in a goal")
figure.colorbar(surface, shrink=0.8)
figure.savefig(sys.argv[2], dpi=100)
