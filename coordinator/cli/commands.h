/* Each takes the arguments from the command's name on, and returns the exit code. */
#ifndef COORDINATOR_CLI_COMMANDS_H
#define COORDINATOR_CLI_COMMANDS_H

enum { EXIT_USAGE = 2 };

int serve_command(int argc, char **argv);
int generate_command(int argc, char **argv);
int chat_command(int argc, char **argv);
int plan_command(int argc, char **argv);
int doctor_command(int argc, char **argv);
int chaos_command(int argc, char **argv);
int keygen_command(int argc, char **argv);

#endif
