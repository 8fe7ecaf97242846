"""sagaplan beside bare Temporal, LangGraph and DBOS. Run from the checkout: make bench"""
