"""The demo, the trained detector, and BEVDet-R50 with seeded weights.

This file keeps an installed package that is also called `examples` from hiding the folder.
"""
