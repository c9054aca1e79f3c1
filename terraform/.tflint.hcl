plugin "terraform" {
  enabled = true
  preset  = "all"
}

# Files are named for their job, and the cluster's inputs fill several.
rule "terraform_standard_module_structure" {
  enabled = false
}
