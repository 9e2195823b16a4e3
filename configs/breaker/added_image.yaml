# A session's first image. The chance is an assumption.
{setting: image, chance: 0.05, once: true}
