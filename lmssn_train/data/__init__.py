"""From files as engineers have them to records on one time grid."""
