# A tool is added or reworded in mid-session. The chance is an assumption.
{part: tools, chance: 0.02}
