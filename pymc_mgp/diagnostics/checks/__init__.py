"""Is an engine a martingale, and does it fit the data?"""
