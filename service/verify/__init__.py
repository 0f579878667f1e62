"""Running a model before and after on LiteRT, and finding the rewrite at fault when they differ."""
