run "the_prologue_comes_before_the_driver" {
  command = plan
  variables {
    gpu      = { count = 1 }
    prologue = "echo first"
  }
  assert {
    condition     = can(regex("(?s)echo first.*cos-extensions install gpu.*finish\n$", output.script))
    error_message = "The steps are out of order."
  }
}

run "shell_in_a_value_is_refused" {
  command = plan
  variables {
    gpu = { count = 1, driver = "1'; reboot; '" }
  }
  expect_failures = [var.gpu]
}
