"""The selection rules that are not validators, because one checkpoint alone gives no score."""

ENSV, ORACLE = "ensv", "oracle"

NON_VALIDATOR_RULES = {
    ENSV: "Agreement with the mean prediction of all the candidates (Hu et al., 2024).",
    ORACLE: "Accuracy on target training labels. It uses labels, so it is an upper bound.",
}
