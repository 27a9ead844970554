/* Blackjack by dealing cards, as one would write it for this problem alone.
 *
 *   blackjack predict EPISODES   first-visit state values of stick-20; prints the start value
 *   blackjack control EPISODES   exploring starts; prints 1 for each state where it would hit
 *   blackjack onpolicy EPISODES  the same, from a deal and with a random action one time in ten
 *
 * No state repeats within a hand and the only reward comes last, so neither is tracked.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STATES = 200, STICK = 0, HIT = 1, LONGEST = 32 };

typedef struct { int sum, usable; } Hand;

static uint64_t counter = 1;

/* SplitMix64, the generator that mcrun uses. */
static inline uint32_t below(uint32_t bound) {
    uint64_t z = counter += 0x9E3779B97F4A7C15u;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return (z >> 32) * bound >> 32;
}

static inline int card(void) {
    static const uint8_t deck[13] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10};
    return deck[below(13)];
}

static inline Hand add(Hand hand, int drawn) {
    int promote = (drawn == 1) & (hand.sum < 11);
    hand.sum += drawn + 10 * promote;
    hand.usable |= promote;
    int demote = (hand.sum > 21) & hand.usable;
    hand.sum -= 10 * demote;
    hand.usable -= demote;
    return hand;
}

static inline int state_of(Hand player, int shown) {
    return ((player.sum - 12) * 10 + shown - 1) * 2 + player.usable;
}

static inline int settle(int sum, int shown) {
    Hand dealer = add(add((Hand){0, 0}, shown), card());
    while (dealer.sum < 17) dealer = add(dealer, card());
    int beaten = dealer.sum > 21 ? 0 : dealer.sum;
    return (sum > beaten) - (sum < beaten);
}

static void predict(long episodes) {
    static long sums[STATES], visits[STATES];
    long total = 0;
    for (long episode = 0; episode < episodes; episode++) {
        Hand player = add(add((Hand){0, 0}, card()), card());
        int shown = card(), path[LONGEST], length = 0, reward;
        if (player.sum == 21) {
            total += add(add((Hand){0, 0}, shown), card()).sum != 21;
            continue;
        }
        while (player.sum < 12) player = add(player, card());
        while (player.sum < 20) {
            path[length++] = state_of(player, shown);
            player = add(player, card());
        }
        if (player.sum > 21) {
            reward = -1;
        } else {
            path[length++] = state_of(player, shown);
            reward = settle(player.sum, shown);
        }
        while (length--) sums[path[length]] += reward, visits[path[length]]++;
        total += reward;
    }
    printf("%.9f\n", (double)total / episodes);
    for (int state = 0; state < STATES; state++) printf("%.9f\n", (double)sums[state] / visits[state]);
}

static inline void control(long episodes, int onpolicy) {
    static double values[STATES][2], visits[STATES][2];
    static uint8_t policy[STATES];
    for (long episode = 0; episode < episodes; episode++) {
        int state, action, shown, path[LONGEST], length = 0, reward;
        Hand player;
        if (onpolicy) {
            player = add(add((Hand){0, 0}, card()), card()), shown = card();
            while (player.sum < 12) player = add(player, card());
            state = state_of(player, shown), action = policy[state];
        } else {
            int pair = below(2 * STATES);
            state = pair / 2, action = pair % 2, shown = state / 2 % 10 + 1;
            player = (Hand){state / 20 + 12, state % 2};
        }
        for (;;) {
            if (onpolicy) action ^= below(20) == 0;
            path[length++] = 2 * state + action;
            if (action == STICK) { reward = settle(player.sum, shown); break; }
            player = add(player, card());
            if (player.sum > 21) { reward = -1; break; }
            state = state_of(player, shown);
            action = policy[state];
        }
        while (length--) {
            state = path[length] / 2, action = path[length] % 2;
            values[state][action] += (reward - values[state][action]) / ++visits[state][action];
            policy[state] = values[state][HIT] > values[state][STICK];
        }
    }
    for (int state = 0; state < STATES; state++) printf("%d\n", policy[state]);
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    long episodes = atol(arguments[2]);
    if (!strcmp(arguments[1], "predict")) predict(episodes);
    else if (!strcmp(arguments[1], "control")) control(episodes, 0);
    else control(episodes, 1);
    return 0;
}
