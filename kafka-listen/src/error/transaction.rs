//! Why a transaction did not commit.

/// How a transaction ended, when it did not end in a commit.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TransactionError {
    /// Nothing of it was committed, or ever will be. It is safe to do the work again.
    #[error("the transaction was aborted: {0}")]
    Aborted(String),

    /// The commit was asked for, and no answer came. All of it may have been committed, or none.
    #[error("the transaction may or may not have been committed: {0}")]
    InDoubt(String),

    /// Nothing was committed, and trying again will not help: a right is missing, or a setting is wrong.
    #[error("the cluster refuses the transaction: {0}")]
    Refused(String),
}
