"""What a person on call can see and do. It needs a store, but no policies and no AG2."""
