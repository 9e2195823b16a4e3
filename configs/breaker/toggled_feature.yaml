# Web search, citations or the like, switched in mid-session. The chance is an assumption.
{setting: feature, chance: 0.05, variants: 2}
