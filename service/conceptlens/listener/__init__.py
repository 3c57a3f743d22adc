"""`conceptlens listen`. Each step ends on disk, so a kill at any moment loses and doubles nothing.

receiver, watcher -> inbox -> scoring -> case store -> reports -> outbox -> the PACS
"""
