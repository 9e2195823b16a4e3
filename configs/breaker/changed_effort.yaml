# The effort or thinking budget, changed in mid-session. The chance is an assumption.
{setting: effort, chance: 0.05, variants: 3}
