"""Real jobs with one planted fault each, and healthy ones: does the first finding name the fault?"""
