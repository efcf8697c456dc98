"""A Markov chain in continuous time, whose states are seen only at visits.

Kalbfleisch and Lawless (1985), "The analysis of panel data under a Markov assumption".
Jackson (2011), "Multi-state models for panel data: the msm package for R".
"""
