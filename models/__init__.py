"""What the paper assumes, and what follows from it exactly (eq. 1 to 13).

Read `paper` first: it has the equations, literally. The fast path is `kernels`, `priors`, `sums`,
`closed_form` and `pymc`, in that order.
"""
