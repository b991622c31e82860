from retina_nets.cli import run_program

run_program()
