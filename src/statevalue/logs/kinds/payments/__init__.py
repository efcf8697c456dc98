"""Turns the lines of a billing export into one row for each payment.

`invoices` adds up lines, `cycles` tells renewals from refunds and extra charges, `extras` adds those charges
to renewals, `stages` sets trials and first payments apart, and `billing` runs them in turn.
"""
