//! Reading the times, scores and verdicts that programs print.
