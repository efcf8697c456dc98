"""Every statistical constant of the intervals. Each says whether it is derived, or was chosen by simulation.

`benchmarks/intervals.py` measures the coverage that they give.
"""

import math

LEVEL = 0.95

# Derived. Jeffreys' prior for a Poisson rate is worth half an event.
UNSEEN_EVENTS = 0.5
# Derived. Steps that should hold so many events hold none only 1 time in 100.
EVENTS_THAT_WOULD_SHOW = -math.log(0.01)
# Derived, by the rule of three. A state that only stayed for so many steps leaves under 1 time in 10.
STEPS_TO_SHOW_REST = 30

# By simulation. The least degrees of freedom of the errors by step, however few episodes there are.
FEWEST_RETURNS = 4
# By simulation. Heavy tails lower the degrees of freedom this far, and the skew of an interval allows for the rest.
FEWEST_FOR_HEAVY_TAILS = 10
# By simulation. A model's bias lengthens an arm by at most so many times itself, as a larger log would show more.
MOST_BIAS = 1.5
# By simulation. A few latent classes may stand for episodes that differ by degrees, and miss the most loyal of them.
# Divided by the number of classes, this is the share of their effect on an answer that may be missing.
MISSING_CLASS_EFFECT = 2.0
# By simulation. The actions that a policy takes and the log never tried may all be better, or all worse, than their
# states' means by this share of the spread of one step.
SHARED_ERROR_OF_UNTRIED = 0.1
# By simulation. Between these two numbers of standard errors, a what-if effect gradually comes to have a known sign,
# and so the skew of a positive amount.
ERRORS_FOR_A_SURE_SIGN = (2.0, 3.6)
# By simulation. Where the priors' events cancel, an estimate at its limit is still this many standard errors from it.
LEAST_REACH = 0.02

# From real shops. What their customers go on to spend differs from a model's forecast by about this share, for reasons
# that no log shows.
SHOPS_CHANGE = 0.1
# From real shops. Backtests have less history to go by, so only this share of their squared misses is expected again.
SHARE_OF_MISSES = 0.5

# A judgement. A smaller sample may understate its variance, so in a difference it may borrow the other's.
FEWEST_TO_SHOW_SPREAD = 5
# For continuity. An estimator's degrees of freedom start to count once its standard error is this share of the largest.
NEARLY_THE_LARGEST = 0.9
# A judgement. A refit changes each episode's weight by this: enough to outweigh the fit's tolerance, and near linear.
WEIGHT_CHANGE = 0.2
# For speed. Each refit is a whole fit, and t allows for their number.
REFITS = 32
# For speed. With K replicates for more than K sources, a standard error is itself off by 1 / √(2K): 9% for 64.
FEWEST_REPLICATES = 64
# Derived. Grouping episodes into K replicates adds about 4 / K of noise to their skew, which is negligible from here.
REPLICATES_TO_SHOW_SKEW = 1024
