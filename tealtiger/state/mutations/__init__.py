"""`evaluate_mutation`: its arguments are parsed and screened, and a Mutator applies them in one commit."""
