"""From the closed form to decisions (eq. 14 to 22).

In reading order: `fit`, with `nuts`, `quadrature` and `empirical`; `predictive`; `posterior`, with
`label_prior` and `configurations`; `decisions`; `prediction`; and `leave_one_out`.
"""
