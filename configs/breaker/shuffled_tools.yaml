# Six tools, in any order.
{part: tools, every: request, variants: 720}
