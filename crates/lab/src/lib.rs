//! Disposable test hosts for kubeplant.
